// The theme, and which pane a narrow screen shows.

import { byId } from "../dom.js";

const THEMES = ["system", "light", "dark"];
const THEME = "surecall-theme";
const tabs = document.querySelectorAll(".panes button");

export function start() {
  const root = document.documentElement;
  const showTheme = (theme) => {
    root.dataset.theme = theme;
    byId("theme").textContent = `Theme: ${theme}`;
  };
  showTheme(localStorage.getItem(THEME) ?? THEMES[0]);
  byId("theme").onclick = () => {
    showTheme(THEMES[(THEMES.indexOf(root.dataset.theme) + 1) % THEMES.length]);
    localStorage.setItem(THEME, root.dataset.theme);
  };
  for (const tab of tabs) tab.onclick = () => showPane(tab.dataset.pane);
}

function showPane(pane) {
  document.body.dataset.pane = pane;
  for (const tab of tabs) tab.ariaPressed = String(tab.dataset.pane === pane);
}
