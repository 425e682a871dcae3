// What every kind's view uses: the form, one task at a time with its progress and Stop, and copying.

const { info } = DATA;
const [form, field, results] = ["controls", "text", "results"].map(byId);
const TYPING_PAUSE = 120; // milliseconds

const say = (text) => (byId("note").textContent = text);
const showProgress = (share) => (share ? (byId("progress").value = share) : byId("progress").removeAttribute("value"));

const backend = openBackend(showProgress);
let task = null;
let isLoading = true;

function showState(note = "") {
  document.body.classList.toggle("busy", isLoading || Boolean(task));
  // Not `disabled`, which would take the keyboard's focus away.
  byId("stop").ariaDisabled = !task;
  results.ariaBusy = Boolean(task);
  say(isLoading ? "Loading the model…" : note);
}

/** Run `work(signal)` in place of any task in progress. What it returns is shown, and read out by a screen reader. */
async function run(work) {
  task?.abort();
  const own = (task = new AbortController());
  byId("problem").textContent = "";
  if (!isLoading) showProgress(0);
  showState();
  let outcome = "";
  try {
    outcome = await work(own.signal);
  } catch (error) {
    if (!own.signal.aborted) byId("problem").textContent = error.message;
  }
  if (task !== own) return;
  task = null;
  showState(outcome);
}

function stopTask() {
  if (!task) return;
  task.abort();
  task = null;
  showState("Stopped.");
}

/** Call `action` when typing pauses. It may read the field, but writing to it would break an IME's composition. */
function whenTyped(action) {
  let timer;
  const wait = (event) => {
    clearTimeout(timer);
    timer = setTimeout(action, TYPING_PAUSE, event);
  };
  for (const type of ["input", "compositionend"]) form.addEventListener(type, wait);
}

async function copy(text, source) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // A page that is served over plain HTTP has no clipboard API.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill, { once: true });
    if (!document.execCommand("copy")) return say("The browser did not allow copying.");
  }
  say("Copied.");
  source.dataset.caption ??= source.textContent;
  source.textContent = "Copied";
  setTimeout(() => (source.textContent = source.dataset.caption), 1500);
}

/** `textOf` is called at the press, because a sample may have grown by then. */
const copyButton = (textOf) => button("Copy", ({ target }) => copy(textOf(), target), { className: "quiet" });

/** Enter submits where the field has one row, and Ctrl+Enter anywhere. The Enter that ends a composition does not. */
field.onkeydown = (event) => {
  const submits = event.ctrlKey || event.metaKey || (field.rows === 1 && !event.shiftKey);
  if (event.key !== "Enter" || !submits || event.isComposing || event.keyCode === 229) return;
  event.preventDefault();
  form.requestSubmit();
};
form.addEventListener("submit", (event) => event.preventDefault());
byId("stop").onclick = stopTask;
addEventListener("keydown", (event) => event.key === "Escape" && !event.isComposing && stopTask());

showState();
backend.started
  .catch((error) => (byId("problem").textContent = error.message))
  .then(() => {
    isLoading = false;
    showProgress(0);
    showState();
  });
