# The paper's Algorithm 1 and section 4.1, to the letter. It needs the extra `bm3d`.
captures: ../captures
catalog: ../out/paper
cron: "0 * * * *"
settings:
  preset: paper
  capture:
    expect: {angles: [0, 45, 90, 135], bands: [472, 532, 650, 730]}
  spectral:
    pair: [730, 532]
