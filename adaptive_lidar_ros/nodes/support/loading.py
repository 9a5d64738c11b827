"""Creates a pipeline from a node's parameters."""

from ...core.settings import PipelineSettings
from ...pipeline import Pipeline


def load_pipeline(parameters: PipelineSettings, *stages: str) -> Pipeline:
    """Return a pipeline with `stages` loaded. It shares networks with the node's previous pipeline."""
    pipeline = Pipeline(**parameters.model_dump(include=set(PipelineSettings.model_fields)))
    pipeline.load(*stages)
    return pipeline
