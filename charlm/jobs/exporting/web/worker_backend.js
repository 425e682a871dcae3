// The model that this file holds, run in a Web Worker so that the page never freezes.

/** The worker's side. Its source text is appended to the model's script, which declares `model`. */
function answerRequests() {
  const SLICE = 40; // milliseconds of work between two looks at the messages
  const streams = new Set();

  async function stream(id, parameters) {
    streams.add(id);
    let [pieces, due] = [[], performance.now() + SLICE];
    for (const piece of model.stream(...parameters)) {
      if (piece.text || piece.done) pieces.push(piece);
      if (performance.now() < due) continue;
      postMessage({ id, pieces });
      await new Promise((resume) => setTimeout(resume));
      if (!streams.has(id)) return;
      [pieces, due] = [[], performance.now() + SLICE];
    }
    postMessage({ id, pieces });
  }

  onmessage = async ({ data: { id, method, parameters } }) => {
    try {
      if (method === "stream") postMessage({ id, result: await stream(id, parameters) });
      else if (method !== "stop") postMessage({ id, result: model[method](...parameters) });
    } catch (error) {
      postMessage({ id, error: error.message });
    }
    streams.delete(id);
  };
  postMessage({ id: "ready" });
}

/** The model's script follows this one, in parts, so that the page works and shows progress while it is read. */
function openBackend(showLoaded) {
  const waiting = new Map();
  const parts = document.getElementsByClassName("model-part");
  const observer = new MutationObserver(() => showLoaded(parts.length / DATA.parts));
  observer.observe(document.body, { childList: true });

  const started = new Promise((resolve, reject) => {
    addEventListener("DOMContentLoaded", () => {
      observer.disconnect();
      showLoaded(0); // the worker cannot tell how far its start has come
      const source = [...Array.from(parts, (part) => part.textContent), `\n(${answerRequests})();`];
      const worker = new Worker(URL.createObjectURL(new Blob(source, { type: "text/javascript" })));
      while (parts.length) parts[0].remove();
      waiting.set("ready", { resolve: () => resolve(worker) });
      worker.onerror = () => reject(new Error("The model did not start. The file may be cut short, or too large."));
      worker.onmessage = ({ data: { id, pieces, result, error } }) => {
        const request = waiting.get(id);
        if (pieces) return request?.onPieces(pieces);
        waiting.delete(id);
        if (error === undefined) request?.resolve(result);
        else request?.reject(new Error(error));
      };
    });
  });

  let lastId = 0;
  async function send(method, parameters, signal, onPieces) {
    const [worker, id] = [await started, ++lastId];
    signal.throwIfAborted();
    return new Promise((resolve, reject) => {
      waiting.set(id, { resolve, reject, onPieces });
      worker.postMessage({ id, method, parameters });
      signal.addEventListener("abort", () => {
        if (waiting.delete(id)) worker.postMessage({ id, method: "stop" });
        reject(signal.reason);
      });
    });
  }

  return {
    started,
    call: (method, text, options, signal) => send(method, [text, options], signal),
    unknown: (text, signal) => send("unknown", [text], signal),
    stream: (n, options, signal, onPieces) => send("stream", [n, options], signal, onPieces),
  };
}
