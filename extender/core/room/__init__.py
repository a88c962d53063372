"""Plans that make room. The extender, `fabricfit defrag` and the simulator all call these."""
