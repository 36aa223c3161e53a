"""The kinds that protect what earlier stages and the base model have learnt."""
