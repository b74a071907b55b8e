// What the operator can do now: one offer at a time, whose choices are both buttons and keys.

import { motionFigure } from "./curves.js";
import { find, make, write } from "./dom.js";

// A click or a key that was meant for the last offer must not answer this one.
const SETTLE_MS = 400;

// A choice that moves the arm has a style, and stands on the left. The others stand on the right, so that
// pressing one again and again never comes to move it.
const choice = (label, keys, order, style = "", details = {}) => ({ label, keys, order, style, details });

export const CUT = {
  name: "cut",
  question: "Cut torque? The arm will FALL.",
  hint: "Unless someone holds it. Any other key cancels.",
  choices: [choice("Let the arm fall", ["y"], "cut_torque", "danger"), choice("Keep torque", [], "keep_torque")],
  settleMs: 1000,
};

// No key here is one of those that cut torque.
function verdicts(label, rubric) {
  const mark = (text, keys, mark) => choice(text, keys, "label", "", { label, mark });
  const stages = ["No stage", ...rubric].map((name, stages) =>
    mark(name, stages === rubric.length ? [`${stages}`, "k"] : [`${stages}`], { stages }),
  );
  const plain = [mark("Success", ["k"], { success: true }), mark("Failure", ["f", "n", "x"], { success: false })];
  const possible = label.cut_short ? stages.slice(0, rubric.length) : rubric.length ? stages : plain;
  return [...possible, mark("Void…", ["v"], { void: true })];
}

export function correction(label, rubric) {
  const choices = [...verdicts(label, rubric), choice("Cancel", [], "label", "", { label })];
  const hint = `It is now: ${label.text}. Any other key cancels.`;
  return { name: `correct ${label.number}`, question: `Correct episode ${label.name}`, hint, choices, many: true, settleMs: 0 };
}

function question({ number, kind, question, hint }, last, rubric) {
  const answer = (label, keys, yes, style) => choice(label, keys, "decide", style, { number, yes });
  const asked = { name: `question ${number}`, question, hint };
  if (kind === "label") return { ...asked, choices: verdicts(last, rubric), many: true };
  if (kind === "review") return { ...asked, choices: [answer("Keep it", ["Enter"], true)] };
  return { ...asked, choices: [answer("Approve", ["Enter"], true, "primary"), answer("Reject", ["x", "n"], false)] };
}

// `missing` says why the page's own teleop can't be used.
export function offerFor(state, prompt, missing, rubric) {
  const offer = (name, question, hint, ...choices) => ({ name, question, hint, choices });
  if (state.control === "locked") {
    return offer("locked", "This page watches, and can stop.", "The operator at another page has the arm in hand.");
  }
  if (state.control !== "yours") {
    const hint = `${state.control === "free" ? "No page" : "Another page"} approves and drives.`;
    return offer("watch", "This page watches, and can stop.", hint, choice("Control from here", [], "take_control"));
  }
  if (state.halted) {
    const hint = `That moves nothing, but lets a client ask for motion.${state.fault && ` The fault: ${state.fault}`}`;
    return offer("halt", "Release the halt?", hint, choice("Release", ["r"], "release"));
  }
  if (prompt) return question(prompt, state.last, rubric);
  if (state.paused) {
    const resume = choice("Let runs move", ["g"], "resume", "primary");
    return offer("paused", "Let runs go on?", "The arm will MOVE. Keep clear.", resume);
  }
  if (state.hand === "engaged") {
    const back = choice("Hand back", ["p"], "hand_back", "primary");
    return offer("engaged", "You have the arm.", "When you hand it back, the policy moves it at once.", back);
  }
  if (state.hand === "alone") return offer("alone", "Show the task.", missing || "No policy acts in this episode.");
  if (state.hand === "ready") {
    const hint = missing || "The policy pauses, and the episode goes on with you.";
    const over = missing ? [] : [choice("Take over", ["o"], "take_over")];
    return { ...offer(`ready ${over.length}`, "Step in at any time.", hint, ...over), settleMs: 0 };
  }
  return offer("none", "Nothing to decide.", "Questions appear here.");
}

export const TYPING = { name: "typing", question: "Finish your text.", hint: "Questions wait for it.", choices: [] };

export class OfferCard {
  #offer = null;
  #buttons = new Map();
  #prompt = null;
  #choose;

  constructor(choose) {
    this.#choose = choose;
  }

  show(offer) {
    write(find("#question"), offer.question);
    write(find("#hint"), offer.hint);
    if (offer.name === this.#offer?.name) return;
    this.#offer = offer;
    const buttons = (this.#buttons = new Map(offer.choices.map((choice) => [choice, this.#button(choice)])));
    find("#offer").dataset.name = offer.name;
    find("#choices").classList.toggle("many", Boolean(offer.many));
    find("#choices").replaceChildren(...buttons.values());
    setTimeout(() => buttons.forEach((button) => (button.disabled = false)), offer.settleMs ?? SETTLE_MS);
    if (offer === CUT || offer.name.startsWith("question")) find("#choices").scrollIntoView({ block: "nearest" });
  }

  showMotion(prompt, joints) {
    if (prompt === this.#prompt) return;
    this.#prompt = prompt;
    find("#motion").hidden = !(prompt?.motion || prompt?.rows);
    find("#paths").replaceChildren(...(prompt?.motion ?? []).map((motion, index) => motionFigure(joints[index], motion)));
    find("#all-rows").hidden = !prompt?.rows;
    write(find("#rows"), prompt?.rows ?? "");
  }

  // Whether the key is one of the offer's.
  press(key) {
    const choice = [...this.#buttons.keys()].find(({ keys }) => keys.includes(key));
    this.#buttons.get(choice)?.click();
    return Boolean(choice);
  }

  #button(choice) {
    const button = Object.assign(make("button", choice.label, choice.style), { type: "button", disabled: true });
    if (choice.keys.length) button.append(make("kbd", choice.keys[0].replace(/^./, (first) => first.toUpperCase())));
    button.onclick = () => this.#choose(choice);
    return button;
  }
}
