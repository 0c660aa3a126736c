"""`podoverlay test`: files of cases, and what each expects of the overlays."""
