const slider = document.getElementById("level");
const steps = JSON.parse(slider.dataset.steps);
const chart = document.querySelector("#tradeoff svg");
const dot = chart.appendChild(document.createElementNS(chart.namespaceURI, "circle"));
dot.id = "dot";
dot.setAttribute("r", 4.5);

function show() {
  const step = steps[slider.value];
  for (const name of ["level", "answered"]) {
    document.getElementById(`${name}-text`).textContent = step[name];
  }
  slider.setAttribute("aria-valuetext", step.level);
  dot.setAttribute("cx", step.x);
  dot.setAttribute("cy", step.y);
}

slider.addEventListener("input", show);
show();
