"""What a simulation gives out: sensors, ParaView files and checkpoints."""
