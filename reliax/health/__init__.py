"""Whether the model still works: its metrics, their colours, the forecast, and a challenger."""
