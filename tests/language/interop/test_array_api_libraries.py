"""SciPy and scikit-learn compute on our arrays. They read their switch when they are imported."""

import os
import subprocess
import sys

FUNCTIONS = """
    special.logsumexp special.softmax special.log_softmax special.erf special.gammaln stats.zscore
    stats.skew stats.kurtosis stats.sem stats.gmean stats.hmean stats.variation stats.entropy
    stats.circmean fft.fft fft.rfft fft.dct signal.hilbert integrate.trapezoid fft.fftshift
"""
SCRIPT = """
import operator, sys
import numpy as np, scipy, sklearn
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
import fissile as fs

sklearn.set_config(array_api_dispatch=True)
x = np.random.default_rng(0).random((16, 3)) + 0.1
y = x @ [1.0, 2.0, -3.0]
calls = [(operator.attrgetter(name)(scipy), [x[:, 0]]) for name in sys.argv[1:]] + [
    (StandardScaler().fit_transform, [x]),
    (PCA(2, svd_solver="full").fit_transform, [x]),
    (lambda x, y: Ridge(solver="svd").fit(x, y).predict(x), [x, y]),
    (lambda x, y: LinearDiscriminantAnalysis().fit(x, y).predict_proba(x), [x, (y > 0) * 1]),
]
for function, args in calls:
    got = function(*map(fs.asarray, args))
    assert isinstance(got, fs.Acc), function
    np.testing.assert_allclose(np.asarray(got), function(*args), atol=1e-12, err_msg=str(function))
"""


def test_they_agree_with_numpy():
    switches = {"SCIPY_ARRAY_API": "1", "FISSILE_DEVICE": "reference"}
    command = [sys.executable, "-c", SCRIPT, *FUNCTIONS.split()]
    subprocess.run(command, env=os.environ | switches, check=True)
