"""ML Programs: the operations of MIL, from iOS 15 to iOS 18."""
