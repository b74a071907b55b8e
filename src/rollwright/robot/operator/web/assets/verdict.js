// The operator's verdict: ending the running episode, correcting the last, and the line for a note.

import { find, write } from "./dom.js";

const KEYS = { k: "#succeed", f: "#fail", v: "#void", c: "#correct", m: "#annotate" };

export class Verdict {
  #state = null;
  #link;
  #entry = null; // { number, kind }
  correcting = null; // the label whose correction is on offer

  constructor(link, changed) {
    this.#link = link;
    const on = (id, act) => find(id).addEventListener("click", () => (act(), changed()));
    on("#succeed", () => this.mark(this.#state.running, { success: true }));
    on("#fail", () => this.mark(this.#state.running, { success: false }));
    on("#void", () => this.mark(this.#state.running, { void: true }));
    on("#correct", () => this.#correct(this.#state.last));
    on("#annotate", () => this.#open(this.#state.running ?? this.#state.last, "note"));
    on("#save", () => this.#save());
  }

  get typing() {
    return this.#entry !== null;
  }

  // Without a mark, a correction is given up.
  mark(label, mark) {
    if (mark?.void) this.#open(label, "reason");
    this.#correct(null);
    if (mark) this.#link.send("label", { number: label.number, mark });
  }

  // `state` is null while the server is lost. What has been typed then waits for it.
  show(state) {
    this.#state = state;
    const yours = state?.control === "yours";
    const { running, last } = yours && !this.correcting ? state : {};
    if (!yours) this.#correct(null);
    find("#succeed").disabled = find("#fail").disabled = !(running && state.started);
    find("#void").disabled = !running;
    find("#correct").disabled = !last || last.void;
    find("#annotate").disabled = !(running || last);
    find("#save").disabled = !yours;
    const told = state?.last && `Episode ${state.last.name}: ${state.last.text}${state.last.note && `. Note: ${state.last.note}`}`;
    write(find("#last"), told ?? "No episode has ended yet.");
    write(find("#entry-help"), state?.resting ? "Esc stops. No episode starts until you save." : "Until the arm rests, S and Space STOP it.");
    find("#entry").classList.toggle("moving", !state?.resting);
  }

  // Whether the key is text, and so no stop.
  isText({ key, target }) {
    return target === find("#text") && key !== "Escape" && Boolean(this.#state?.resting);
  }

  // Whether the key is one of ours. While a text is open all are, so that no word is taken for orders.
  press(key, event) {
    if (this.typing && key === "Enter" && !event.isComposing) find("#save").click();
    if (this.typing) return true;
    if (!(key in KEYS)) return false;
    event.preventDefault(); // or it would be the text's first letter
    find(KEYS[key]).click();
    return true;
  }

  #correct(label) {
    this.correcting = label;
    this.#link.writing = this.typing || label !== null;
  }

  #open({ number, name }, kind) {
    this.#setEntry({ number, kind });
    write(find("#entry-title"), kind === "note" ? `Note on episode ${name}` : `Why is episode ${name} void?`);
    find("#text").value = "";
    find("#text").focus();
  }

  #save() {
    const { number, kind } = this.#entry;
    this.#setEntry(null);
    this.#link.send("label", { number, mark: { [kind]: find("#text").value.toWellFormed() } });
  }

  #setEntry(entry) {
    this.#entry = entry;
    this.#correct(null);
    find("#entry").hidden = !entry;
    find("#labels").hidden = Boolean(entry);
  }
}
