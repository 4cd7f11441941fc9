"""Admission from end to end: a report, or the first refusal with its remedy."""

import os
from collections.abc import Iterator
from pathlib import Path

from kbuild.errors import MissingCapability
from kbuild.llm.admission.capabilities import Capabilities, from_recipe
from kbuild.llm.admission.deployment import Deployment
from kbuild.llm.admission.judge import components, serve
from kbuild.llm.admission.products import applies_router_weights
from kbuild.llm.admission.remedies import Buildable, remedy
from kbuild.llm.admission.report import Report
from kbuild.llm.checkpoints.describe import describe
from kbuild.llm.checkpoints.folder import read_checkpoint
from kbuild.llm.checkpoints.model import Model
from kbuild.llm.ferrum import BUILT_IN, find_recipe
from kbuild.locations import StrPath


def admit_model(
    path: StrPath,
    capabilities: Capabilities,
    deployment: Deployment,
    *,
    recipe: StrPath | None = None,
    among_others: bool = False,
) -> Report:
    """`recipe` is what a bundle would be rebuilt from. It is read only to word a remedy.

    The refusal of a model that stands `among_others` says which model it is about.
    """
    try:
        model = describe(
            read_checkpoint(Path(path)),
            deployment.ignored_keys,
            dtype=deployment.dtype,
            max_len=deployment.max_len,
        )
        return _admit(model, deployment, capabilities, recipe)
    except MissingCapability as refusal:
        if among_others:
            refusal.operation = f"{os.fspath(path)}: {refusal.operation}"
        raise


def _admit(
    model: Model, deployment: Deployment, capabilities: Capabilities, recipe: StrPath | None
) -> Report:
    operations = []
    for component in components(model, deployment):
        try:
            operations.append(serve(component, model, deployment, capabilities))
        except MissingCapability as refusal:
            buildable = _buildable(capabilities, os.fspath(recipe or BUILT_IN))
            refusal.remedy = remedy(component, model, deployment, capabilities, buildable)
            raise
    kv_dtype = deployment.kv_dtype_of(model)
    return Report(
        model=model.path,
        family=model.family,
        dtype=model.activation,
        kv_dtype=kv_dtype if "attention" in deployment.parts else None,
        tp=deployment.tp,
        max_len=deployment.max_len,
        parts=deployment.parts,
        qkv="fused" if model.fused_qkv else "separate",
        operations=tuple(operations),
        notes=(*model.notes, *_notes(model, deployment)),
    )


def _buildable(offered: Capabilities, recipe: str) -> Buildable:
    possible = from_recipe(find_recipe(recipe)) if offered.is_bundle else offered
    return Buildable(possible, None if recipe == BUILT_IN else recipe)


def _notes(model: Model, deployment: Deployment) -> Iterator[str]:
    if deployment.parts == ("experts",) and not components(model, deployment):
        yield "the model has no experts"
    if "experts" in deployment.parts and not all(map(applies_router_weights, model.products)):
        yield "NVFP4 experts with a bias take no topk_weights: the engine weighs their results"
    own_cache = "attention" in deployment.parts and not deployment.kv_dtype
    if own_cache and model.kv_dtype not in (None, model.activation):
        yield f"the checkpoint declares a KV cache of {model.kv_dtype}; --kv-dtype overrides it"
