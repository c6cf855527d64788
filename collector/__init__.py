"""Price collection: provider sources and price files, parsed into offers."""
