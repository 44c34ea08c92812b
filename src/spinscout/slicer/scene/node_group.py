"""The nodes of one job, in one subject hierarchy folder."""

import json
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import slicer

from spinscout.core import results
from spinscout.core.image import Image
from spinscout.slicer import nodes
from spinscout.slicer.nodes import Node
from spinscout.slicer.scene import schema, views

_EXCLUDE_FROM_TREE_ATTRIBUTE = slicer.vtkMRMLSubjectHierarchyConstants.GetSubjectHierarchyExcludeFromTreeAttributeName()
# The Data module has no icon or action for the first two, and a sequence has the name of its proxy volume.
_INTERNAL_CLASSES = ("vtkMRMLSequenceNode", "vtkMRMLSequenceBrowserNode", "vtkMRMLPlotSeriesNode")


class NodeGroup:
    """Named nodes, referenced from the parameter node `node` so that a saved scene restores the group."""

    kind: ClassVar[str] = schema.GENERIC_KIND

    def __init__(self, node: Node) -> None:
        self.node = node

    @classmethod
    def create(cls, name: str, metadata: dict[str, Any]) -> Self:
        """Add an empty group, with JSON-serialisable `metadata`, in a new subject hierarchy folder."""
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetName(slicer.mrmlScene.GenerateUniqueName(name))
        node.SetAttribute(schema.KIND_ATTRIBUTE, cls.kind)
        node.SetParameter(schema.METADATA, json.dumps(metadata))
        node.SetAttribute(_EXCLUDE_FROM_TREE_ATTRIBUTE, "1")
        node.HideFromEditorsOff()  # a hidden node has no hierarchy item, so it would outlive the folder
        slicer.mrmlScene.AddNode(node)
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        folder_item = hierarchy.CreateFolderItem(hierarchy.GetSceneItemID(), node.GetName())
        hierarchy.CreateItem(folder_item, node)
        hierarchy.SetItemExpanded(folder_item, False)
        return cls(node)

    @classmethod
    def find_all(cls) -> list[Self]:
        """Return all groups of this class's `kind` in the scene."""
        candidates = slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode")
        return [cls(node) for node in candidates if node.GetAttribute(schema.KIND_ATTRIBUTE) == cls.kind]

    @property
    def metadata(self) -> dict[str, Any]:
        """The metadata that was stored with the group."""
        return dict(json.loads(self.node.GetParameter(schema.METADATA)))

    @property
    def browser(self) -> Node:
        """The default sequence browser node, or None."""
        return self.get(schema.BROWSER)

    def __iter__(self) -> Iterator[str]:
        return (name for name in json.loads(self.node.GetParameter(schema.MEMBER_NAMES) or "[]") if self.get(name))

    def __getitem__(self, name: str) -> Node:
        if node := self.get(name):
            return node
        raise KeyError(f"{self.node.GetName()} has no node '{name}'; available: {', '.join(self)}")

    def get(self, name: str) -> Node:
        """Return the member `name`, or None if it does not exist or was deleted."""
        return self.node.GetNodeReference(schema.encode_reference_role(name))

    def add(self, name: str, node: Node) -> Node:
        """Register `node` as the member `name`, and return it."""
        self.node.SetNodeReferenceID(schema.encode_reference_role(name), node.GetID())
        self.node.SetParameter(schema.MEMBER_NAMES, json.dumps(list(dict.fromkeys([*self, name]))))
        self._move_into_folder(node)
        if any(map(node.IsA, _INTERNAL_CLASSES)):
            node.SetAttribute(_EXCLUDE_FROM_TREE_ATTRIBUTE, "1")
        return node

    def add_node(self, name: str, class_name: str) -> Node:
        """Create a member node of the MRML class `class_name`."""
        return self.add(name, nodes.add_node(class_name, self._format_node_name(name)))

    def add_volume(self, name: str, image: Image) -> Node:
        """Create a member volume from a 3D `image`."""
        return self.add(name, nodes.add_volume(image, self._format_node_name(name)))

    def add_series(self, name: str, image: Image, sidecar: dict[str, Any], *, browser: str = schema.BROWSER) -> Node:
        """Create a member sequence from a 4D `image`. Sequences with the same `browser` name are synchronised."""
        browser_node = self.get(browser) or self.add_node(browser, "vtkMRMLSequenceBrowserNode")
        sequence = self.add(name, nodes.add_sequence(image, sidecar, self._format_node_name(name), browser_node))
        sequence.SetAttribute(schema.DORSAL_ATTRIBUTE, json.dumps(self.metadata.get("dorsal_ras")))
        self._move_into_folder(nodes.get_proxy_node(sequence))
        return sequence

    def activate_browser(self) -> None:
        """Select the group's browser in the sequence toolbar, and show the toolbar if a view displays a series."""
        if not (browser := self.browser):
            return
        if any(
            browser.IsProxyNodeID(composite.GetBackgroundVolumeID() or "") for composite in views.get_composite_nodes()
        ):
            slicer.modules.sequences.showSequenceBrowser(browser)
        else:
            slicer.modules.sequences.setToolBarActiveBrowserNode(browser)

    def hide_other_lesions(self) -> None:
        """Show only this group's lesion outline, because different animals overlap in scanner coordinates."""
        for node in slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode"):
            if node.GetAttribute(schema.KIND_ATTRIBUTE) and (outline := NodeGroup(node).get(results.LESION)):
                outline.SetDisplayVisibility(node is self.node)

    def _format_node_name(self, name: str) -> str:
        return f"{self.node.GetName()} {name}"

    def _move_into_folder(self, node: Node) -> None:
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        hierarchy.CreateItem(hierarchy.GetItemParent(hierarchy.GetItemByDataNode(self.node)), node)
