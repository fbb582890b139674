"""The ledger: write-once JSON records beside the wheels. Folders from many machines merge by copying."""
