// Opens an episode under its row of a table.
"use strict";

const opened = new Map(); // by an episode's row: the row under it, and the promise of its viewer

// An episode with a video and no dataset has only that to show.
function plainVideo(host, link) {
  const video = Object.assign(make("video", "plain"), { src: link.href, controls: true });
  const why = "This video did not load. The page was moved away from it, or this browser can't play H.264.";
  video.onerror = () => video.replaceWith(make("p", "note", why));
  host.append(video);
  return { element: video, close: () => video.pause() };
}

async function toggleEpisode(row) {
  const button = row.querySelector(".opener");
  const was = opened.get(row);
  button.ariaExpanded = !was;
  if (was) {
    opened.delete(row);
    was.under.remove();
    row.scrollIntoView({ block: "nearest" });
    return (await was.viewer).close();
  }
  const host = make("div", "host");
  const under = make("tr", "opened", Object.assign(make("td", "", host), { colSpan: row.cells.length }));
  row.after(under);
  const id = button.dataset.episode;
  const openOne = () => (id ? EpisodeViewer.open(host, id) : plainVideo(host, row.querySelector("a")));
  const viewer = row.matches(".block") ? openBlock(host, row) : openOne();
  opened.set(row, { under, viewer });
  (await viewer).element.focus({ preventScroll: true });
  row.scrollIntoView({ block: "start" });
}

document.addEventListener("click", ({ target }) => {
  const row = target.closest("tr.opens");
  if (row && !target.closest("a")) toggleEpisode(row);
});
document.addEventListener("keydown", ({ key, target }) => {
  const row = key === "Escape" && target.closest("tr.opened")?.previousElementSibling;
  if (!row) return;
  toggleEpisode(row);
  row.querySelector(".opener").focus();
});
