import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from reliax.methods.input_check import Inputs, fit_input_check
from reliax.methods.neighbours import Neighbours


def numeric(amounts):
    return Inputs(amounts, np.isnan(amounts).astype(np.int32))


def correlated(random, rows, fields=12):
    mixing = np.random.default_rng(0).normal(size=(4, fields))
    return random.normal(size=(rows, 4)) @ mixing + 0.3 * random.normal(size=(rows, fields))


@given(
    st.integers(0, 99),
    st.integers(12, 400),
    st.sampled_from([0, 1, 2, 5, 9, 200]),
    st.integers(0, 3),
    st.booleans(),
)
def test_the_search_equals_brute_force(seed, rows, fields, categories, tied):
    random = np.random.default_rng(seed)
    amounts = random.normal(size=(rows + 40, fields))
    amounts = amounts.round() if tied else amounts
    codes = random.integers(0, 4, (rows + 40, categories))
    squares = ((amounts[:, None] - amounts[:rows]) ** 2).sum(-1) + 2 * (codes[:, None] != codes[:rows]).sum(
        -1
    )
    ranked = np.sort(np.sqrt(squares), axis=1)

    neighbours = Neighbours(amounts[:rows], codes[:rows])
    np.testing.assert_allclose(neighbours.distances(amounts, codes), ranked[:, :10].mean(1), rtol=1e-6)
    np.testing.assert_allclose(
        neighbours.distances(amounts[:rows], codes[:rows], 1), ranked[:rows, 1:11].mean(1), rtol=1e-6
    )


@pytest.mark.parametrize(("categories", "kinds"), [(3, 255), (3, 256), (255, 50), (256, 50)])
def test_neither_codes_nor_counts_of_mismatches_wrap_around_at_a_byte(categories, kinds):
    random = np.random.default_rng(0)
    amounts, codes = random.normal(size=(900, 2)), random.integers(0, kinds, (900, categories))
    # Unseen, though their low bytes are those of known rows. Others differ from a known row in every field.
    codes[600:700], codes[700:] = codes[:100] + 256, codes[100:300]
    codes[:600:2] = kinds - 1
    squares = cdist(amounts[600:], amounts[:600], "sqeuclidean")
    squares += 2 * categories * cdist(codes[600:], codes[:600], "hamming")

    found = Neighbours(amounts[:600], codes[:600]).distances(amounts[600:], codes[600:])
    np.testing.assert_allclose(found, np.sort(np.sqrt(squares))[:, :10].mean(1), rtol=1e-6)


def test_distances_and_p_values_equal_scikit_learn_despite_a_large_offset():
    random = np.random.default_rng(1)
    reference, new = 1e9 + correlated(random, 3_000), 1e9 + correlated(random, 9_000)
    scaler = StandardScaler().fit(reference)
    oracle = NearestNeighbors(n_neighbors=10, algorithm="kd_tree").fit(scaler.transform(reference))
    expected, among_themselves = (
        oracle.kneighbors(scaler.transform(new))[0].mean(1),
        oracle.kneighbors()[0].mean(1),
    )

    check = fit_input_check(numeric(reference))
    distances = check.measure(numeric(new)).distance
    np.testing.assert_allclose(distances, expected, rtol=1e-6)
    p_values = ((among_themselves >= expected[:, None]).sum(1) + 1) / 3_001
    np.testing.assert_allclose(check.p_values(distances), p_values, atol=1.01 / 3_001)
    assert np.mean(check.p_values(distances) == p_values) > 0.99


def test_a_tie_with_the_reference_counts_as_at_least_as_far():
    check = fit_input_check(numeric(np.repeat([[0.0, 2], [3, 1], [7, 5]], 20, axis=0)))
    distance = check.measure(numeric(np.array([[3.0, 1]]))).distance
    assert (distance[0], check.p_values(distance)[0]) == (0, 1)


def test_a_distance_does_not_depend_on_the_batch():
    random = np.random.default_rng(2)
    check, new = fit_input_check(numeric(correlated(random, 1_000))), correlated(random, 10_000)
    new[5] = 1e300
    together = check.measure(numeric(new)).distance
    assert together[:20].tolist() == [check.measure(numeric(row[None])).distance[0] for row in new[:20]]
    assert np.isfinite(together).all()


@pytest.mark.parametrize("size", [1e4, 1e9, 1e14])
def test_a_huge_value_gets_its_true_distance(size):
    reference = correlated(np.random.default_rng(3), 500)
    new = reference[:1] + size * np.eye(12)[:1]
    expected = np.sort(cdist(new, reference, "seuclidean", V=reference.var(0)))[0, :10].mean()
    measured = fit_input_check(numeric(reference)).measure(numeric(new))
    assert measured.distance[0] == pytest.approx(expected, rel=1e-6)
    assert measured.far[0]


def test_a_blank_that_the_reference_never_had_lies_beyond_all_of_it():
    reference = correlated(np.random.default_rng(4), 500)
    check, new = fit_input_check(numeric(reference)), np.tile(reference.mean(0), (2, 1))
    new[0, 3] = new[1] = np.nan
    measured = check.measure(numeric(new))
    assert np.isfinite(measured.distance).all()
    assert measured.unseen.all()
    assert check.p_values(measured.distance).tolist() == [1 / 501] * 2


def test_blanks_that_are_usual_pass_but_a_row_of_them_does_not():
    random = np.random.default_rng(5)
    amounts = correlated(random, 4_000)
    amounts[random.random(amounts.shape) < 0.05] = np.nan
    check = fit_input_check(numeric(amounts[:2_000]))
    assert np.mean(check.p_values(check.measure(numeric(amounts[2_000:])).distance) < 0.01) < 0.025
    assert check.p_values(check.measure(numeric(np.full((1, 12), np.nan))).distance) < 0.001


def test_constant_and_empty_fields_add_nothing_until_they_change():
    reference = correlated(np.random.default_rng(6), 300)
    padded = np.column_stack([reference, np.full(300, 7.0), np.full(300, np.nan)])
    check, new = fit_input_check(numeric(padded)), padded[:3].copy()
    new[1, -2], new[2, -1] = 7.001, 0
    measured = check.measure(numeric(new))
    assert measured.unseen.tolist() == [False, True, True]
    plain = fit_input_check(numeric(reference)).measure(numeric(reference[:1]))
    assert measured.distance[0] == pytest.approx(plain.distance[0])


def test_a_rare_flag_is_not_z_scored():
    flags = (np.arange(1_000) < 5).astype(float)[:, None]
    # Its ten nearest rows are the five with the flag and five without, one unit away.
    assert fit_input_check(numeric(flags)).measure(numeric(np.ones((1, 1)))).distance[0] == pytest.approx(0.5)


def test_p_values_stay_valid_where_new_categories_are_common():
    random = np.random.default_rng(7)
    codes = np.column_stack([np.zeros((6_000, 12), int), random.zipf(1.3, 6_000) % 5_000]).astype(np.int32)
    inputs = Inputs(correlated(random, 6_000), codes)
    check = fit_input_check(inputs.take(np.arange(2_000)))
    measured = check.measure(inputs.take(np.arange(2_000, 6_000)))
    assert measured.unseen.mean() > 0.1
    assert np.mean(check.p_values(measured.distance) < 0.05) == pytest.approx(0.05, abs=0.02)


def test_rows_that_tie_only_in_float32_are_chosen_alike_in_any_batch():
    random = np.random.default_rng(8)
    reference = random.integers(0, 3, (2_000, 4)) + 1e-9 * random.normal(size=(2_000, 4))
    new, no_codes = random.integers(0, 3, (300, 4)) + 0.5, np.zeros((2_000, 0), int)
    neighbours = Neighbours(reference, no_codes)
    alone = [neighbours.distances(row[None], no_codes[:1])[0] for row in new]
    assert neighbours.distances(new, no_codes[:300]).tolist() == alone


@pytest.mark.parametrize(("categories", "fields"), [(255, 2), (256, 2), (70_000, 2), (2, 255), (2, 600)])
def test_many_categories_or_many_fields_of_them_equal_brute_force(categories, fields):
    random = np.random.default_rng(5)
    amounts = random.normal(size=(340, 2))
    # Codes that one byte, or two, could not tell apart.
    codes = random.choice([0, 1, categories - 1, (categories - 1) % 256], (340, fields))
    codes[300:320], codes[320:, 0] = 1 - codes[:20] % 2, 2**17
    squares = cdist(amounts, amounts[:300], "sqeuclidean") + 2 * fields * cdist(codes, codes[:300], "hamming")
    expected = np.sort(np.sqrt(squares), axis=1)[:, :10].mean(1)
    np.testing.assert_allclose(
        Neighbours(amounts[:300], codes[:300]).distances(amounts, codes), expected, 1e-6
    )
