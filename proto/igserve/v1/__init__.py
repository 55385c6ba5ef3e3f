"""The wire contract. `make proto` generates this package from explainer.proto."""
