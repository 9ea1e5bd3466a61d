"""The probe under `stanch check` and `assert_no_leak`."""
