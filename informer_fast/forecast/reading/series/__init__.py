"""From rows with times to series on a regular grid."""
