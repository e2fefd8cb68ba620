"""One module for each gate. A gate reads and decides; it never writes."""
