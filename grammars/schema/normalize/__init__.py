"""Pass 1 of the compiler: any draft or dialect becomes plain draft 2020-12. Start at `dialect`."""
