"""What surrounds a turn: the models, access, the audit log, metrics and stored responses."""
