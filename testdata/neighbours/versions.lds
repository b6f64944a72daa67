COPY_1 { global: *; };
