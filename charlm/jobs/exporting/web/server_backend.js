// The model that `charlm serve` holds, behind the same calls as in worker_backend.js. The page has no weights.

async function post(route, body, signal) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(route, { ...request, signal }).catch((error) => {
    throw signal.aborted ? error : new Error("The server does not answer. Check that charlm serve is running.");
  });
  if (reply.ok) return reply;
  const refusal = await reply.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The server answered with status ${reply.status}.`);
}

async function resultsOf(route, body, signal) {
  const reply = await post(route, body, signal);
  return (await reply.json()).results;
}

/** The data of each server-sent event, up to OpenAI's end mark. */
async function* eventsOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line.startsWith("data: [DONE]")) return;
      yield JSON.parse(line.slice("data: ".length));
    }
  }
  throw new Error("The server stopped before the text was finished.");
}

async function streamOne(options, signal, onPieces) {
  const reply = await post("v1/completions", { ...options, stream: true }, signal);
  let start = options.prompt;
  for await (const { error, choices } of eventsOf(reply)) {
    signal.throwIfAborted();
    if (error) throw new Error(error.message);
    for (const { text, finish_reason: reason } of choices) {
      onPieces([{ text: start + text, done: Boolean(reason), finish: reason === "stop" ? "eos" : reason }]);
      start = "";
    }
  }
}

async function sampleSeveral(n, { prompt, ...options }, signal, onPieces) {
  const samples = await resultsOf("sample", { text: prompt, n, ...options }, signal);
  onPieces(samples.map(({ text, finish, label }) => ({ text, done: true, finish, label })));
}

function openBackend() {
  const call = async (route, text, options, signal) => (await resultsOf(route, { text, ...options }, signal))[0];
  return {
    started: Promise.resolve(),
    call,
    async unknown(text, signal) {
      const lines = text.split("\n").filter(Boolean);
      const scores = lines.length ? await resultsOf("score", { text: lines, tokens: true }, signal) : [];
      const unknown = scores.flatMap((score) => score.steps).filter((step) => step.unknown);
      return [...new Set(unknown.map((step) => step.token))];
    },
    stream: (n, ...rest) => (n === 1 ? streamOne(...rest) : sampleSeveral(n, ...rest)),
  };
}
