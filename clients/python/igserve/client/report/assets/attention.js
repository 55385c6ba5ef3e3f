const FAINTEST_LINE = 0.02;

async function inflate(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

async function showAttention(view) {
  const data = JSON.parse(view.querySelector("script").textContent);
  const [, heads, units] = data.shape;
  const bytes = await inflate(data.weights);
  const [layerPicker, headPicker] = view.querySelectorAll("select");
  const sides = [".from", ".to"].map((side) => [...view.querySelector(side).children]);
  let matrix; // (units, units), flat
  let pinned = null; // [side, unit]

  function pick() {
    const chosen = headPicker.value === "mean" ? [...Array(heads).keys()] : [Number(headPicker.value)];
    matrix = new Float32Array(units * units);
    for (const head of chosen) {
      const start = (layerPicker.value * heads + head) * matrix.length;
      for (let index = 0; index < matrix.length; index++) matrix[index] += bytes[start + index] / 255 / chosen.length;
    }
    draw(pinned);
  }

  function draw(focus) {
    const [side, unit] = focus ?? [];
    const lines = [];
    sides.forEach((buttons, own) => buttons.forEach((button, index) => {
      button.ariaPressed = own === side && index === unit;
      button.lastChild.value = "";
    }));
    matrix.forEach((weight, index) => {
      const ends = [Math.floor(index / units), index % units];
      if (focus ? ends[side] !== unit || weight < 0.005 : weight < FAINTEST_LINE) return;
      lines.push(`<line x2="1" y1="${ends[0]}" y2="${ends[1]}" stroke-opacity="${weight.toFixed(3)}"/>`);
      if (focus) sides[1 - side][ends[1 - side]].lastChild.value = weight.toFixed(2);
    });
    view.querySelector("svg").innerHTML = lines.join("");
  }

  sides.forEach((buttons, side) => {
    buttons[0].parentElement.addEventListener("mouseleave", () => draw(pinned));
    buttons.forEach((button, unit) => {
      button.addEventListener("mouseenter", () => draw([side, unit]));
      button.addEventListener("click", () => {
        pinned = pinned?.[0] === side && pinned[1] === unit ? null : [side, unit];
        draw(pinned);
      });
    });
  });
  view.addEventListener("change", pick);
  pick();
}

document.querySelectorAll("main.attention").forEach(showAttention);
