// Shows the episodes of a trial's block side by side.
"use strict";

async function openBlock(host, row) {
  host.classList.add("side-by-side");
  const opening = [...row.querySelectorAll("td[data-run]")].map((cell) => {
    const own = make("div", "host");
    const link = cell.querySelector(".played a");
    host.append(make("figure", "", make("figcaption", "", cell.dataset.run), own));
    if (cell.dataset.episode) return EpisodeViewer.open(own, cell.dataset.episode);
    return link ? plainVideo(own, link) : own.append(make("p", "muted", "Not recorded."));
  });
  const viewers = (await Promise.all(opening)).filter(Boolean);
  return { element: viewers[0].element, close: () => viewers.forEach((viewer) => viewer.close()) };
}
