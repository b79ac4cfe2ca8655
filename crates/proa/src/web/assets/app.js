import "./actions.js";
import "./brush.js";
import { drawAll, follow } from "./live.js";

// Unlike a cookie, this is kept from other ports. It lets links without the token work.
const [prefix] = location.pathname.match(/^\/t\/\w+/) ?? [];
if (prefix) localStorage.setItem("prefix", prefix);

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
systemIsDark.addEventListener("change", drawAll);
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : systemIsDark.matches;
  localStorage.setItem("theme", (dataset.theme = isDark ? "light" : "dark"));
  drawAll();
});

await drawAll();
document.body.dataset.drawn = performance.now();
follow();
