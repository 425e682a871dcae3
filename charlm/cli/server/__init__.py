"""The HTTP server of `charlm serve`. Only this package imports Starlette and uvicorn."""
