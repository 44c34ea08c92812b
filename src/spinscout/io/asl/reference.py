"""The ASL reference file: a safetensors file with one reference per protocol. It contains digests, but no paths.

The schema of format 2, where P is a protocol's index and M an ensemble member's:

    P/norms   (scan, metric) float64
    P/atlas   (3, 64, 64, 64) float32
    P/M/...   the arrays of `vaegan_serialisation`
    P/texture/sums        (3, 8, 8, 8, 12) float64
    P/texture/deviations  (texture scan, 24) float64

    {"training": a record that is not read back,
     "protocols": [{"protocol", "scans", "metrics", "threshold", "texture_scans",
                    "members": [{"network", "seen", "centre", "spread"}]}]}

The three texture items are optional. Format 1 is the same without them.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spinscout.asl.scoring.deviation import NormalAtlas
from spinscout.asl.scoring.norms import MetricNorms
from spinscout.asl.scoring.reference import Reference
from spinscout.asl.scoring.texture_norms import TextureNorms
from spinscout.asl.vaegan.ensemble import EnsembleMember
from spinscout.io.results.weights import ASL_REFERENCE, Arrays, open_weights, write_weights

FORMAT_VERSION = 2


def write_references(path: Path, references: Mapping[str, Reference], training_record: dict[str, Any]) -> None:
    """Write the references by protocol, with a JSON-serialisable record of their training."""
    arrays: Arrays = {}
    entries = []
    for protocol_index, (protocol, reference) in enumerate(references.items()):
        arrays[f"{protocol_index}/norms"] = reference.norms.values
        arrays[f"{protocol_index}/atlas"] = reference.atlas.moment_sums
        member_entries = []
        for member_index, member in enumerate(reference.members):
            member_arrays, member_entry = _serialise_member(member, f"{protocol_index}/{member_index}/")
            arrays |= member_arrays
            member_entries.append(member_entry)
        entry = {
            "protocol": protocol,
            "scans": reference.norms.digests,
            "metrics": reference.norms.metric_names,
            "threshold": reference.threshold,
            "members": member_entries,
        }
        if texture_norms := reference.texture_norms:
            arrays[f"{protocol_index}/texture/sums"] = texture_norms.moment_sums
            arrays[f"{protocol_index}/texture/deviations"] = texture_norms.log_deviations
            entry["texture_scans"] = texture_norms.digests
        entries.append(entry)
    write_weights(path, ASL_REFERENCE, FORMAT_VERSION, arrays, {"protocols": entries, "training": training_record})


def read_references(path: Path, *, with_networks: bool = True) -> dict[str, Reference]:
    """Read the references by protocol. Without `with_networks`, the VAE-GANs are skipped and torch is not imported."""
    references = {}
    with open_weights(path, ASL_REFERENCE, FORMAT_VERSION) as (arrays, description):
        for protocol_index, entry in enumerate(description["protocols"]):
            members = [
                _deserialise_member(arrays, member_entry, f"{protocol_index}/{member_index}/")
                for member_index, member_entry in enumerate(entry["members"] if with_networks else ())
            ]
            texture_norms = None
            if "texture_scans" in entry:
                texture_norms = TextureNorms(
                    tuple(entry["texture_scans"]),
                    arrays[f"{protocol_index}/texture/sums"],
                    arrays[f"{protocol_index}/texture/deviations"],
                )
            references[entry["protocol"]] = Reference(
                norms=MetricNorms(tuple(entry["scans"]), tuple(entry["metrics"]), arrays[f"{protocol_index}/norms"]),
                atlas=NormalAtlas(arrays[f"{protocol_index}/atlas"]),
                members=tuple(members),
                threshold=entry["threshold"],
                texture_norms=texture_norms,
            )
    return references


def _serialise_member(member: EnsembleMember, prefix: str) -> tuple[Arrays, dict[str, Any]]:
    from spinscout.io.asl.vaegan_serialisation import serialise_vaegan  # imports torch

    arrays, description = serialise_vaegan(member.model)
    entry = {
        "network": description,
        "seen": sorted(member.training_digests),
        "centre": member.log_distance_mean,
        "spread": member.log_distance_sd,
    }
    return {prefix + key: array for key, array in arrays.items()}, entry


def _deserialise_member(arrays: Arrays, entry: dict[str, Any], prefix: str) -> EnsembleMember:
    from spinscout.io.asl.vaegan_serialisation import deserialise_vaegan  # imports torch

    member_arrays = {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}
    return EnsembleMember(
        model=deserialise_vaegan(member_arrays, entry["network"]),
        training_digests=frozenset(entry["seen"]),
        log_distance_mean=entry["centre"],
        log_distance_sd=entry["spread"],
    )
