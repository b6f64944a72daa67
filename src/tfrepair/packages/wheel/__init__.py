"""Reading, checking and writing the wheel container."""
