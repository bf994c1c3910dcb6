// Squarified layout: rectangles for `sizes`, largest first, that fill `box` and are as square as may be.
function squarify(sizes, box) {
  let { x, y, width, height } = box;
  const scale = (width * height) / sizes.reduce((sum, size) => sum + size, 0);
  const areas = sizes.map((size) => size * scale);
  const rectangles = [];
  for (let start = 0; start < areas.length; ) {
    const side = Math.min(width, height);
    const worstRatio = (sum, last) =>
      Math.max((side * side * areas[start]) / (sum * sum), (sum * sum) / (side * side * areas[last]));
    let end = start + 1;
    let sum = areas[start];
    while (end < areas.length && worstRatio(sum + areas[end], end) <= worstRatio(sum, end - 1)) sum += areas[end++];

    const thickness = sum / side;
    const isColumn = width >= height;
    let along = 0;
    for (; start < end; start++) {
      const length = areas[start] / thickness;
      rectangles.push(
        isColumn
          ? { x, y: y + along, width: thickness, height: length }
          : { x: x + along, y, width: length, height: thickness },
      );
      along += length;
    }
    if (isColumn) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
  }
  return rectangles;
}
