"""A fit as one netCDF file, with no pickle in it.

| group | holds |
|---|---|
| the root | `fit_format_version`, and `manifest`: the rest of a `SavedFit`, encoded as JSON |
| `posterior`, `sample_stats` | the draws, as ArviZ reads them |
| `arrays` | the numeric arrays that the manifest refers to |
"""

import io
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from robas_ppl.core.data import Axis
from robas_ppl.core.draws import Draws, Method
from robas_ppl.core.errors import DataError, SettingError
from robas_ppl.core.fingerprint import Fingerprint
from robas_ppl.core.kernels import Kernel
from robas_ppl.core.notes import Kind, Note
from robas_ppl.core.verdict import Marks, Verdict
from robas_ppl.results.encoding import Encoded, Encoder, UnstorableError, decode
from robas_ppl.results.fit import draws_groups
from robas_ppl.results.schema import safe_name

FIT_FORMAT_VERSION = 2


@dataclass(frozen=True)
class Stored:
    """Named values, and the names of those that a file cannot hold."""

    values: Mapping[str, Any]
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class SavedFit:
    """All that a fit is, but for the user's code.

    Attributes
    ----------
    arguments
        The model's.
    method, method_settings
        The posterior, and the arguments that it was made with.
    marks, calibrate
        Files of version 0.2.0 have neither, and hold only which rows a verdict left out.
    time
        The rows' dates, and what `update` and `pool` have added. Format 1 has none.
    """

    arguments: Stored
    covariates: tuple[str, ...]
    seed: int
    method: Method
    method_settings: Stored
    fingerprint: Fingerprint
    draws: Draws | None
    marks: Marks | None
    calibrate: bool | None
    time: dict[str, Any] | None

    @property
    def was_chosen(self) -> bool:
        """Whether the method was left to us. The file then says why it was taken."""
        return self.draws is not None and "reason" in self.draws.attributes


def to_bytes(saved: SavedFit) -> bytes:
    """The file's content. It is made in memory, because HDF5 crashes after a write that fails."""
    encode = Encoder()
    manifest = {
        "arguments": _encode_each(saved.arguments.values, encode),
        "covariates": saved.covariates,
        "seed": int(saved.seed),
        "method": vars(saved.method),
        "method_settings": _encode_each(saved.method_settings.values, encode),
        "fingerprint": encode(vars(saved.fingerprint)),
        "draws": None if saved.draws is None else _encode_draws(saved.draws, encode),
        "marks": saved.marks and encode(vars(saved.marks)),
        "calibrate": None if saved.calibrate is None else bool(saved.calibrate),
        "time": _encode_time(saved.time, encode),
    }
    arrays = {
        f"array_{i}": ([f"array_{i}_dim_{d}" for d in range(array.ndim)], array)
        for i, array in enumerate(encode.arrays)
    }
    root = {
        "inference_library": "robas_ppl",
        "fit_format_version": FIT_FORMAT_VERSION,
        "manifest": json.dumps(manifest),
    }
    groups = {} if saved.draws is None else draws_groups(saved.draws, saved.method)
    tree = xr.DataTree.from_dict(
        {"/": xr.Dataset(attrs=root), "arrays": xr.Dataset(arrays), **groups}
    )
    return bytes(tree.to_netcdf(engine="h5netcdf"))


def write(content: bytes, path: str | os.PathLike[str]) -> None:
    """Write beside the file and then rename, so that it is never half a file.

    A link is followed, and a file that is replaced hands on its permissions, group and owner.
    """
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise SettingError(f"{path} is a folder or a device. Give the name of a file to save to.")
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
        partial = Path(folder) / "fit.nc"
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_access(target, partial)
        partial.replace(target)


def _copy_access(old: Path, new: Path) -> None:
    shutil.copymode(old, new)
    if os.name == "posix":
        # Only a member may give a file to a group, and only root to another user.
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)


def read(path: str | os.PathLike[str]) -> SavedFit:
    """The fit in a file that was saved by this release or an earlier one."""
    return from_bytes(Path(path).expanduser().read_bytes(), str(path))


def from_bytes(content: bytes, source: str) -> SavedFit:
    """The inverse of `to_bytes`. Errors call the content `source`."""
    file = io.BytesIO(content)
    try:
        with xr.open_datatree(file, engine="h5netcdf", decode_timedelta=False) as opened:
            tree = opened.load()
    except (OSError, ValueError, KeyError) as error:
        raise DataError(
            f"{source} is truncated, damaged or not a netCDF file ({error}). Copy it again, or "
            "fit and save again."
        ) from error
    version = tree.attrs.get("fit_format_version")
    if version is None:
        raise DataError(
            f"{source} was not written by fit.save(). Open a result with arviz.from_netcdf, or "
            "reuse a trace with posterior=Trace(...)."
        )
    if version > FIT_FORMAT_VERSION:
        raise DataError(f"{source} was saved by a later release of robas_ppl. Upgrade to load it.")
    manifest, group = json.loads(tree.attrs["manifest"]), tree["arrays"].dataset
    arrays = [group[f"array_{i}"].values for i in range(len(group.data_vars))]

    def stored(encoded: dict[str, Any]) -> Stored:
        values = {name: decode(value, arrays) for name, value in encoded["values"].items()}
        return Stored(values, tuple(encoded["missing"]))

    draws, marks = (decode(manifest.get(name), arrays) for name in ("draws", "marks"))
    return SavedFit(
        stored(manifest["arguments"]),
        tuple(manifest["covariates"]),
        manifest["seed"],
        Method(**manifest["method"]),
        stored(manifest["method_settings"]),
        Fingerprint(**decode(manifest["fingerprint"], arrays)),
        None if draws is None else _draws(draws, tree),
        marks and Marks(**marks),
        manifest.get("calibrate"),
        decode(manifest.get("time"), arrays),
    )


def _encode_each(values: Mapping[str, Any], encode: Encoder) -> dict[str, Any]:
    encoded: dict[str, Encoded] = {}
    for name, value in values.items():
        held = len(encode.arrays)
        try:
            encoded[name] = encode(value)
        except UnstorableError:
            del encode.arrays[held:]
    return {"values": encoded, "missing": [name for name in values if name not in encoded]}


def _encode_time(time: dict[str, Any] | None, encode: Encoder) -> Encoded:
    try:
        return encode(time)
    except UnstorableError as error:
        raise DataError(
            f"The fit was not saved: its groups or new rows hold what a file cannot ({error}). "
            "Label them with text, numbers or dates."
        ) from error


def _encode_draws(draws: Draws, encode: Encoder) -> Encoded:
    try:
        return encode(_beside_the_groups(draws))
    except UnstorableError as error:
        raise DataError(
            f"The fit was not saved: its parameters have labels that a file cannot hold ({error}). "
            "Label the data and the model's coords with text, numbers or dates."
        ) from error


def _beside_the_groups(draws: Draws) -> dict[str, Any]:
    """What `posterior` and `sample_stats` do not hold exactly."""
    few = draws.untrimmed
    return {
        "axes": {
            name: [(axis.name, axis.size, axis.labels) for axis in axes]
            for name, axes in draws.axes.items()
        },
        "stats": list(draws.stats),
        "usable": draws.usable,
        "notes": [(note.kind.value, note.text) for note in draws.notes],
        "attributes": dict(draws.attributes),
        "kernel": None if draws.kernel is None else (draws.kernel.name, draws.kernel.lengthscale),
        "indistinguishable": draws.indistinguishable and dict(draws.indistinguishable),
        "prior_rows": float(draws.prior_rows),
        "verdict": draws.verdict and vars(draws.verdict),
        "repaired": draws.repaired,
        "untrimmed": None if few is None else (dict(few.samples), few.usable, few.repaired),
    }


def _draws(held: dict[str, Any], tree: xr.DataTree) -> Draws:
    axes = {name: tuple(Axis(*each) for each in own) for name, own in held["axes"].items()}
    verdict, untrimmed = held.get("verdict") and Verdict(**held["verdict"]), None
    if (left_out := held.get("discounted")) is not None:
        verdict = Verdict(np.full(len(left_out), np.nan), left_out.astype(float))
    if held.get("untrimmed"):
        samples, usable, repaired = held["untrimmed"]
        untrimmed = Draws(samples, axes, usable, repaired=repaired)
    return Draws(
        samples={name: tree["posterior"].dataset[safe_name(name)].values for name in held["axes"]},
        axes=axes,
        usable=held["usable"],
        stats={
            name: tree["sample_stats"].dataset[safe_name(name)].values for name in held["stats"]
        },
        notes=tuple(Note(Kind(kind), text) for kind, text in held["notes"]),
        attributes=held["attributes"],
        kernel=held["kernel"] and Kernel(*held["kernel"]),
        indistinguishable=held["indistinguishable"],
        prior_rows=held["prior_rows"],
        verdict=verdict,
        repaired=held.get("repaired"),
        untrimmed=untrimmed,
    )
