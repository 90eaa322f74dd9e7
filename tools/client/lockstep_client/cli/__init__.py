"""The commands lockstep-chat and lockstep-gateway."""
