"""The same job on Ray Data, one engine per actor."""

import logging
import os
import pickle
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import models
from ..api import D1, Calibration, Fit, find_files
from ..errors import EngineError, InvalidRequest, ModelError
from ..files.rows import Row
from ..machine import hardware
from ..request.schema import Request
from .results import RowResult, Settings, decide_rows

LOCAL = "local"
RETRIES = 2
PARCEL_ROWS, PARCEL_BYTES = 64, 2 << 20
# The driver reads the input, so only it needs the files. It holds this much at a time.
WINDOW_PARCELS, WINDOW_BYTES = 512, 256 << 20


class Decider:
    def __init__(self, settings: Settings, model_sha256: str) -> None:
        self._model = D1.load(**settings.model)
        if models.sha256_of(self._model.files.model) != model_sha256:
            raise ModelError(f"{self._model.files.model} differs between the cluster's machines")

    def __call__(self, item: dict[str, bytes]) -> dict[str, bytes]:
        rows = map(pickle.loads, pickle.loads(item["parcel"]))
        records = decide_rows(self._model, rows)
        return {"parcel": pickle.dumps(list(records))}


def decide_on_ray(rows: Iterator[Row], settings: Settings) -> Iterator[tuple[str, RowResult]]:
    arguments = dict(settings.model)
    files = find_files(arguments["model"], arguments["mmproj"], arguments["device"])
    for kind in (Calibration, Fit):  # read here, where their paths mean something
        if path := arguments[kind.FORMAT]:
            arguments[kind.FORMAT] = kind.read(path, files.model, arguments["rotations"])
    for name in ("model", "mmproj"):  # actors start in another folder
        if arguments[name] and Path(arguments[name]).is_file():
            arguments[name] = str(Path(arguments[name]).resolve())
    ray = _connect(settings.ray_address or LOCAL, settings.ray_workers or 1)
    try:
        workers, needs = _plan_actors(ray, settings.ray_workers, arguments)
        arguments["threads"] = min(needs["num_cpus"], arguments["threads"] or needs["num_cpus"])
        setup = replace(settings, model=arguments), models.sha256_of(files.model)
        for window in _windows(rows):
            results = ray.data.from_items(window, override_num_blocks=len(window)).map(
                Decider,
                fn_constructor_args=setup,
                compute=ray.data.ActorPoolStrategy(size=min(workers, len(window))),
                max_restarts=RETRIES,
                max_task_retries=RETRIES,
                **needs,
            )
            for item in results.iter_rows():
                yield from pickle.loads(item["parcel"])
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise EngineError(f"Ray gave up: {cause}. Go on with --resume") from error
    finally:
        ray.shutdown()


def _connect(address: str, local_workers: int) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    if address == LOCAL:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system: loopback only
    import ray
    import ray.data
    from ray._private.node import Node

    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == LOCAL:
        # With the dashboard and usage reports both off, this server still probes cloud metadata.
        start_api_server, Node.start_api_server = Node.start_api_server, lambda *_, **__: None
        try:
            cores = max(hardware.usable_cores(), local_workers)
            ray.init(LOCAL, num_cpus=cores, include_dashboard=False, **quiet)
        finally:
            Node.start_api_server = start_api_server
    else:
        ray.init(address, **quiet)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    return ray


def _plan_actors(ray: Any, asked: int | None, arguments: dict[str, Any]) -> tuple[int, Any]:
    """By default one actor a machine, with the cores of the smallest and a GPU if all have one."""
    nodes = [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
    if not nodes:
        raise InvalidRequest("the Ray cluster has no machine with a CPU to offer")
    workers = asked or len(nodes)
    each = -(-workers // len(nodes))
    cores = int(min(node["CPU"] for node in nodes)) // each
    if not cores:
        raise InvalidRequest(f"the Ray cluster has too few CPUs for {workers} workers")
    gpus = 0 if arguments["device"] == "cpu" else min(node.get("GPU", 0) for node in nodes)
    return workers, {"num_cpus": cores, "num_gpus": min(1, gpus / each)}


def _windows(rows: Iterator[Row]) -> Iterator[list[dict[str, bytes]]]:
    packed = (pickle.dumps(_portable(row)) for row in rows)
    parcels = map(pickle.dumps, _bundles(packed, PARCEL_ROWS, PARCEL_BYTES))
    for window in _bundles(parcels, WINDOW_PARCELS, WINDOW_BYTES):
        yield [{"parcel": parcel} for parcel in window]


def _bundles(items: Iterator[bytes], count: int, size: int) -> Iterator[list[bytes]]:
    bundle: list[bytes] = []
    for item in items:
        bundle.append(item)
        if len(bundle) == count or sum(map(len, bundle)) > size:
            yield bundle
            bundle = []
    if bundle:
        yield bundle


def _portable(row: Row) -> Row:
    """The row with its picture files read here, where their paths mean something."""
    request = row.request
    if isinstance(request, Request):
        try:
            images = (i.read_bytes() if isinstance(i, Path) else i for i in request.images)
            request = replace(request, images=tuple(images))
        except (OSError, ValueError) as error:
            request = InvalidRequest(f"a picture cannot be read: {error}")
    return Row(row.id, {}, request, row.key)
