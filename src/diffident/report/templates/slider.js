const slider = document.getElementById("level");
const steps = JSON.parse(slider.dataset.steps);
const chart = document.querySelector("#tradeoff svg");
const dot = chart.appendChild(document.createElementNS(chart.namespaceURI, "circle"));
dot.id = "dot";
dot.setAttribute("r", 4.5);

function show() {
  const step = steps[slider.value];
  for (const [name, text] of Object.entries(step.texts)) {
    document.getElementById(`${name}-text`).textContent = text;
  }
  slider.setAttribute("aria-valuetext", step.texts.level);
  dot.setAttribute("cx", step.x);
  dot.setAttribute("cy", step.y);
}

slider.addEventListener("input", show);
// After Back, the browser restores the slider's position with no input event.
addEventListener("pageshow", show);
show();
