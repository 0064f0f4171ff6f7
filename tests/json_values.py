from hypothesis import strategies as st

scalars = st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([0.5, 2.0]) | st.text(max_size=4)
keys = st.text(max_size=4) | st.sampled_from(["a", "b", "text", "*", "it's", 'say "x"', "2fa", "a.b", "\\"])
json_values = st.recursive(
    scalars,
    lambda parts: st.lists(parts, max_size=4) | st.dictionaries(keys, parts, max_size=4),
    max_leaves=12,
)
