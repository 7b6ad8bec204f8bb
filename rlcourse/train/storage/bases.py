"""Where in its folder a run keeps the models that it began from."""

from pathlib import Path

from rlcourse.train.config import Config
from rlcourse.train.config.stages import with_model_paths


def with_run_models(config: Config, run: Path) -> Config:
    """The config with the folders in which the run has put the models that it began from."""
    outermost = run.resolve().parents[1] if run.resolve().parent.name == "stages" else run

    def copied(path: str) -> Path | None:
        folder = base_folder(run, config, path)
        return folder if folder.is_dir() else None

    return with_model_paths(
        config,
        stage=lambda name: outermost / "stages" / name / "model",
        tiny=lambda: run / "tiny",
        other=copied,
    )


def base_folder(run: Path, config: Config, path: str) -> Path:
    """Where a run keeps its own copy of another run's weights, which may move on or be pruned."""
    scorers = [source.model for source in config.reward.functions]
    others = [model for model in (config.model.critic, *scorers, config.model.teacher) if model]
    paths = [config.model.path, config.model.critic, *others]  # stored runs rely on this order
    number = paths.index(path) if path in paths else "judge"
    return run / ("base" if number == 0 else f"base-{number}")
