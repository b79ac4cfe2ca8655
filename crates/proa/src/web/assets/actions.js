// Sends forms, and shows the answer beside them.
import { hold, refresh } from "./live.js";

const ESTIMATE_AFTER_MS = 300;
const dialog = document.getElementById("confirm");

function isConfirmed(question, verb) {
  dialog.querySelector("#question").textContent = question;
  dialog.querySelector(".danger").textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => dialog.addEventListener("close", () => answer(dialog.returnValue === "yes"), { once: true }));
}

function parse(text) {
  const said = new DOMParser().parseFromString(text, "text/html").querySelector("pre");
  return said ?? Object.assign(document.createElement("pre"), { className: "alert bad", textContent: "proa does not answer. Run `proa ui`." });
}

const send = async (url, body) => parse(await fetch(url, { method: "POST", body }).then((answer) => answer.text(), () => ""));

// The answer to the form that led here, which may hold warnings.
const carried = sessionStorage.getItem("said");
sessionStorage.removeItem("said");
if (carried) document.getElementById("said").replaceChildren(parse(carried));

addEventListener("submit", async (event) => {
  const { target: form, submitter: button } = event;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (button.ariaBusy) return;
  const body = new URLSearchParams(new FormData(form));
  if (form.dataset.confirm) {
    if (!(await isConfirmed(form.dataset.confirm, button.textContent))) return;
    body.set("confirmed", "yes");
  }
  // What this page shows may be about to go.
  const release = body.get("next") ? hold() : () => {};
  button.ariaBusy = "true";
  const said = await send(button.getAttribute("formaction") ?? form.getAttribute("action"), body);
  if (said.dataset.next) {
    if (said.textContent) sessionStorage.setItem("said", said.outerHTML);
    return location.assign(said.dataset.next);
  }
  button.ariaBusy = null;
  release();
  const output = form.querySelector("output") ?? document.getElementById("said");
  output.replaceChildren(said);
  output.scrollIntoView({ block: "nearest" });
  if (document.querySelector("main[data-live]")) refresh();
});

for (const form of document.querySelectorAll("form[data-on-change]")) {
  form.addEventListener("change", () => form.submit());
}

for (const output of document.querySelectorAll("output[data-estimate]")) {
  let timer;
  const estimate = async () => {
    const own = timer;
    const said = await send(output.dataset.estimate, new URLSearchParams(new FormData(output.form)));
    if (own === timer) output.replaceChildren(said);
  };
  output.form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(estimate, ESTIMATE_AFTER_MS);
  });
  estimate();
}

document.getElementById("chooser")?.addEventListener("change", async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  document.getElementById("file").value = file.name;
  document.getElementById("text").value = await file.text();
});
