// Text from tasks and models reaches the page only through `append`, which never reads it as markup.
const viewer = JSON.parse(document.getElementById("viewer").textContent);
const PAGE = 20;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter((child) => child));
  return node;
}

// Filled when it is first opened, since the page holds thousands of turns.
function folded(className, summary, content) {
  const node = element("details", className, element("summary", "", ...summary));
  node.addEventListener("toggle", () => node.append(...content()), { once: true });
  return node;
}

function promptOf(episode, number) {
  // By code points, as Python counted them.
  const grow = (before, turn) => [...before.slice(0, turn.prompt_kept), ...turn.prompt_added];
  return episode.turns.slice(0, number + 1).reduce(grow, []).join("");
}

function turnItem(episode, number) {
  const { observation, action, role, advantage, reply } = episode.turns[number];
  const sign = advantage > 0 ? "+" : "";
  return element("li", "",
    element("p", "seen", observation),
    element("b", "action", action ?? "(out of format)"),
    role && element("span", `tag role ${role}`, role.replace("_", " ")),
    advantage !== null && element("span", `tag advantage ${advantage < 0 ? "bad" : "good"}`, `advantage ${sign}${advantage.toFixed(2)}`),
    folded("prompt", ["prompt and reply"], () => [element("pre", "", promptOf(episode, number)), "reply", element("pre", "", reply)]),
  );
}

function turnList(episode, from, to = episode.turns.length) {
  const list = element("ol", "turns", ...episode.turns.slice(from, to).map((_, place) => turnItem(episode, from + place)));
  list.start = from + 1;
  return list;
}

const outcomeOf = (episode) => (episode.success ? "won" : "lost");
const sourceOf = (episode) => (episode.step ? "training" : "evaluation");
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const brief = (text) => (text.length > 140 ? `${text.slice(0, 140)}…` : text);
const badge = (episode) => element("b", episode.success ? "good" : "bad", outcomeOf(episode));
const ending = (episode) => element("p", "seen", episode.last_observation);
const task = (episode) => element("p", "goal", episode.goal, element("small", "", ` (task ${episode.task})`));

function episodeItem(episode) {
  const facts = [
    episode.env,
    episode.step ? `stage ${episode.stage}, training step ${episode.step}` : `evaluation of ${episode.stage}`,
    counted(episode.turns.length, "turn"),
    `score ${episode.score.toFixed(2)}`,
    episode.roles_gave_credit && "roles gave credit",
  ];
  const summary = [badge(episode), " ", brief(episode.goal), element("small", "", facts.filter(Boolean).join(" · "))];
  return folded("episode", summary, () => [task(episode), turnList(episode, 0), ending(episode)]);
}

function pairItem({ before, after, alike }, stages) {
  const side = (episode, stage) =>
    element("div", "", element("h4", "", `after ${stage}: `, badge(episode)), turnList(episode, alike), ending(episode));
  const summary = [brief(before.goal), element("small", "", `They part at turn ${alike + 1}.`)];
  return folded("episode pair", summary, () => [
    task(before),
    alike ? folded("alike", [`${counted(alike, "turn")} alike`], () => [turnList(before, 0, alike)]) : "",
    element("div", "sides", side(before, stages.before), side(after, stages.after)),
  ]);
}

const [filters, list, more, count] = ["filters", "list", "more", "count"].map((id) => document.getElementById(id));
let matching = [];

function showMore() {
  list.append(...matching.slice(list.children.length, list.children.length + PAGE).map(episodeItem));
  more.hidden = list.children.length === matching.length;
}

function filter() {
  const wanted = [...new FormData(filters)].filter(([, value]) => value);
  const factsOf = (episode) => ({ ...episode, outcome: outcomeOf(episode), source: sourceOf(episode) });
  matching = viewer.episodes.filter((episode) => wanted.every(([name, value]) => factsOf(episode)[name] === value));
  count.textContent = counted(matching.length, "episode");
  list.replaceChildren();
  showMore();
}

document.querySelectorAll(".pairs").forEach((place, number) => {
  const forgotten = viewer.forgotten[number];
  place.append(...forgotten.pairs.map((pair) => pairItem(pair, forgotten)));
});
filters.addEventListener("change", filter);
more.addEventListener("click", showMore);
filter();
