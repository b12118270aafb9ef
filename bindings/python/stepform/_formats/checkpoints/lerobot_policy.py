"""Which frames a LeRobot policy takes, from its config.json."""

from pathlib import Path

from stepform._system.json_files import read_json

FILE = "config.json"

# By type of policy, the setting that counts its steps, where they start at the frame.
_HORIZONS = {
    **dict.fromkeys(
        """
        act cosmos3_edge cosmos3_nano dm05 eo1 evo1 fineart_vla molmoact2 nat_vla pi0 pi05
        pi0_fast smolvla vla_jepa wall_oss_05 wall_x xvla
        """.split(),  # noqa: SIM905
        "chunk_size",
    ),
    "fastwam": "action_horizon",
    "tdmpc": "horizon",
}


def frames_of(folder: Path) -> dict[str, object]:
    """As a recipe's options. There are none where the config does not say."""
    config = read_json(folder / FILE) if (folder / FILE).is_file() else {}
    kind = config.get("type", "")
    try:
        if kind in ("diffusion", "multi_task_dit", "vqbet"):
            first = 1 - config["n_obs_steps"]
            if kind == "vqbet":
                horizon = config["n_action_pred_token"] + config["action_chunk_size"] - 1 - first
            else:
                horizon = config["horizon"]
            history = range(first, 1) if first else None
            return {"horizon": horizon, "first_step": first, "state_steps": history}
        frames = {"horizon": config[_HORIZONS[kind]]}
        if config.get("use_proprioceptive_memory"):
            stride = config["memory_stride"]
            frames["state_steps"] = range((1 - config["memory_frames"]) * stride, 1, stride)
    except KeyError:
        return {}
    return frames
