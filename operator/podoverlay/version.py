"""The release. The wheel, the image, the chart and the manifests take their version from here."""

__version__ = "0.2.0"
