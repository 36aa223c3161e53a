"""What starts runs or looks back at them: sweeps, studies, DVC's stages and the champion's re-evaluation."""
