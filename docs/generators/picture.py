"""Draws the README's picture. Run as `python -m docs.generators.picture`. It needs Chrome or Chromium."""

import vecsim

if __name__ == "__main__":
    changes = {"tasks.vr.deadline": "90 ms", "tasks.vr.epsilon": 1e-9}
    result = vecsim.estimate_tail("scenarios/urban.yaml", changes=changes, budget="100 s")
    if reason := result.summary["types"]["vr"]["method"]["reason"]:
        raise SystemExit(f"vr has no rare-event estimate to draw: {reason}.")
    figure = vecsim.plots.delay_tail(result, "vr")
    figure.write_image("docs/tail.svg", width=720, height=340)
