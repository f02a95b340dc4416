"""Why a model of nodes predicted what it did."""
