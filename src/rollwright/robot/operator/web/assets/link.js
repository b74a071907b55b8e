// The socket to the server. It beats 20 times a second, and we answer each beat. The answer is no timer's
// work, so a hidden tab still gives it, and a frozen one does not.

const SILENT_MS = 500;
const RETRY_MS = 1000;
const DEAD_MS = 5000; // a browser may take a minute to find out that a socket leads nowhere

export function connect(name) {
  const url = new URL(name, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}

export class Link {
  writing = false; // whether a note or a correction is open, which each order tells
  #socket;
  #seen = null;
  #silence;
  #stopOwed = false;

  constructor(onMessage, onLost) {
    this.onMessage = onMessage;
    this.onLost = onLost;
    this.#open();
  }

  // `seen` tells the server how old the picture was on which we acted.
  send(order, details = {}) {
    if (this.#socket.readyState !== WebSocket.OPEN || this.#seen === null) return;
    this.#socket.send(JSON.stringify({ order, seen: this.#seen, writing: this.writing, ...details }));
  }

  // A stop is sent again on each new socket, until the server shows one.
  stop() {
    this.#stopOwed = true;
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ order: "stop" }));
  }

  #open() {
    const socket = (this.#socket = connect("state"));
    this.#seen = null;
    socket.onopen = () => this.#stopOwed && this.stop();
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    socket.onclose = ({ reason }) => this.#giveUp(reason);
  }

  #giveUp(reason) {
    clearTimeout(this.#silence);
    Object.assign(this.#socket, { onmessage: null, onclose: null }).close();
    this.onLost(reason);
    setTimeout(() => this.#open(), RETRY_MS);
  }

  #doubt() {
    this.#silence = setTimeout(() => this.#giveUp(""), DEAD_MS);
    this.onLost("");
  }

  #receive(message) {
    if (message.type === "state") {
      this.#seen = message.now;
      this.#stopOwed &&= !message.stopped;
      clearTimeout(this.#silence);
      this.#silence = setTimeout(() => this.#doubt(), SILENT_MS);
    }
    this.onMessage(message);
  }
}
