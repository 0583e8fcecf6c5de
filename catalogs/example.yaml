# The paper's three materials, named. To try it, from the repository's root:
#   spfusion simulate captures --count 3
#   spfusion run --config catalogs/example.yaml     # once
#   spfusion serve catalogs/example.yaml            # every minute
captures: ../captures
catalog: ../out/example
cron: "* * * * *"
settings:
  capture:
    expect: {angles: [0, 45, 90, 135], bands: [472, 532, 650, 730]}
  segment:
    materials:
      real leaves: {colour: "#2e9e44", csi: [0.06, 1]}
      plastic leaves: {colour: "#f2b134", csi: [-1, 0.06], aolp: [153, 27]}
      painted metal: {colour: "#3b6fd4", csi: [-1, 0.06], aolp: [27, 153]}
