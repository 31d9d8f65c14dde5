"""The real core, loop and admission on a virtual clock, among models of kubelet, the chips and the disk."""
