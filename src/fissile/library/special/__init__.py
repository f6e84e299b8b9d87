"""`fs.special`: SciPy's special functions of real arguments, as kernels."""

from fissile.library.elementwise.ufuncs import erf, erfc
from fissile.library.special import bessel, gammas, probability
from fissile.library.special.elementwise import elementwise
from fissile.library.special.exponentials import log_softmax, logsumexp, softmax

__all__ = [
    "beta",
    "betaln",
    "digamma",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammaln",
    "gammasgn",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "j0",
    "j1",
    "k0",
    "k0e",
    "k1",
    "k1e",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "psi",
    "rgamma",
    "softmax",
    "xlog1py",
    "xlogy",
    "y0",
    "y1",
]

beta = elementwise(gammas.beta)
betaln = elementwise(gammas.betaln)
psi = digamma = elementwise(gammas.digamma)
gamma = elementwise(gammas.gamma)
gammaln = elementwise(gammas.gammaln)
gammasgn = elementwise(gammas.gammasgn)
rgamma = elementwise(gammas.rgamma)

erfcinv = elementwise(probability.erfcinv)
erfcx = elementwise(probability.erfcx)
erfinv = elementwise(probability.erfinv)
expit = elementwise(probability.expit)
log_expit = elementwise(probability.log_expit)
log_ndtr = elementwise(probability.log_ndtr)
logit = elementwise(probability.logit)
ndtr = elementwise(probability.ndtr)
ndtri = elementwise(probability.ndtri)
xlog1py = elementwise(probability.xlog1py)
xlogy = elementwise(probability.xlogy)

i0 = elementwise(bessel.i0)
i0e = elementwise(bessel.i0e)
i1 = elementwise(bessel.i1)
i1e = elementwise(bessel.i1e)
j0 = elementwise(bessel.j0)
j1 = elementwise(bessel.j1)
k0 = elementwise(bessel.k0)
k0e = elementwise(bessel.k0e)
k1 = elementwise(bessel.k1)
k1e = elementwise(bessel.k1e)
y0 = elementwise(bessel.y0)
y1 = elementwise(bessel.y1)
