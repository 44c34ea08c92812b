"""Makes a new, empty sequence node work as the output of a CLI module.

Slicer cannot choose a reader for an empty sequence, so it reports success and loads no frames.
"""

import slicer
import vtk

from spinscout.slicer import nodes
from spinscout.slicer.cli_modules.cli_parameters import MODULES
from spinscout.slicer.nodes import Node

_OUTPUT_NAMES_BY_TITLE = {
    module.title: [parameter.name for parameter in module.data_parameters if parameter.channel == "output"]
    for module in MODULES
}


def observe_cli_nodes() -> None:
    """Prepare the output sequences of every CLI node that is added to the scene."""
    slicer.mrmlScene.AddObserver(slicer.mrmlScene.NodeAddedEvent, _handle_added_node)


@vtk.calldata_type(vtk.VTK_OBJECT)
def _handle_added_node(_scene: Node, _event: str, node: Node) -> None:
    if node.IsA("vtkMRMLCommandLineModuleNode") and node.GetModuleTitle() in _OUTPUT_NAMES_BY_TITLE:
        node.AddObserver("ModifiedEvent", _prepare_output_sequences)


def _prepare_output_sequences(cli_node: Node, _event: str) -> None:
    if slicer.mrmlScene.IsBatchProcessing():
        return
    for name in _OUTPUT_NAMES_BY_TITLE.get(cli_node.GetModuleTitle(), ()):
        sequence = slicer.mrmlScene.GetNodeByID(cli_node.GetParameterAsString(name))
        if sequence and sequence.IsA("vtkMRMLSequenceNode") and not sequence.GetStorageNode():
            nodes.add_volume_sequence_storage(sequence)
