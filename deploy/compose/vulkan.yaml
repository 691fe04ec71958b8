# Pass this file after compose.yaml to serve from an AMD or Intel card.
services:
  reprise:
    image: reprise:vulkan
    build: {target: vulkan}
    devices: [/dev/dri]
    group_add: ["${RENDER_GROUP:?set it to the output of stat -c %g /dev/dri/renderD128}"]
