"""Templates of statements that use one feature of Python each. They need `@syntax`.

In a template, $a and $b are Float locations, $t and $u are new names, and @_ is a random block.
"""


def split_paragraphs(text):
    return text.strip().split("\n\n")


IDIOMS = split_paragraphs("""
$t = 0
for $u in range(@I % 3):
    $t = $t + @R
$a += $t

$t = 0.5
if @C:
    $t = #R
$a += $t

$t = False
if @C:
    $t = True
if $t:@_

$t = 1
if @C:
    $t = 0.25
$a += $t

$u = #B
if $u:
    $t = #R
if $u:
    $a += $t

$t = 7
for $t in range(@I % 3):
    $a += 0.5
$b += $t

$t = 0
while True:
    $t += 1
    if $t > @I % 3:
        break
    $a += $t

$t = 0
while ($t := $t + 1) < @I % 4:
    $a += $t

$t, $u = 0, 1
for _ in range(@I % 4):
    $t, $u = $u, $t + $u
$a += $t

$t = 1
for _ in range(@I % 3):
    $u = $t
    $t += 2
    $a += $u

if ($t := #R) > 0.2713:
    $t *= 0.5
$a += $t

if @C:
    $t = #R
    $a += $t
    del $t

if @C and add_in_place($a, @R):
    pass

add_in_place($a, @R) if @C else add_in_place($b, @R)

$a += sum(#R if $t > 0.2713 else Float(0) for $t in (@R, @R))

$a += [$t * @K for $t in @V][1]

$a += (lambda $t: $t + 1 if @C else -$t)(@R)

for $t, $u in enumerate([@R, @R]):
    if $u > 0.2713:
        break
    $a += $t + $u
else:
    $b -= 1

for $t, $u in zip((1, 2), iter([#R, #R])):
    if @C:
        continue
    $a += $t * $u

$t, *$u = #R, #R, #R
if @C:
    $t, *$u = *$u, $t
$a += $t - $u[1]

$t = $u = #R
if @C:
    $u += 1
$a += $t

try:@_
finally:
    $a += 1

try:
    $t = dict()['missing']
except KeyError:@_

with contextlib.nullcontext(#R) as $t:@_
$a += $t

with contextlib.ExitStack() as $t:
    $t.callback(lambda: add_in_place($a, 1))@_

match [#R, 1]:
    case [$t, 1]:
        if @C:
            $a += $t

$t = [#R]
for _ in range(@I % 3):
    $u = []
    $u.append($t[0] + 1)
    $t = $u
$a += $t[0]

for _ in range(@I % 3):
    $t = Float(0)
    $t += @R
    $a += $t

$t = None
if $t is None:@_

assert @I % 3 < 3
""")

# Python state that all lanes share changes in a body. The library must get these right, or refuse them.
SHARED_STATE_IDIOMS = split_paragraphs("""
$t = iter(range(9))
for _ in range(@I % 3):
    $a += next($t)

$t = ($u * 0.5 for $u in range(9))
if @C:
    next($t)
$a += next($t)

$t = np.zeros(2)
if @C:
    $t[0] += 1
$a += float($t[0])

$t = []
if @C:
    $t.append(1)
$a += len($t)

$t = set()
if @C:
    $t.add(1)
$a += len($t)

$t = 'a'
if @C:
    $t += 'a'
$a += len($t)

$t = collections.Counter(key=0)
if @C:
    $t.update(['key'])
$a += $t['key']

$t = contextvars.ContextVar('value', default=0)
if @C:
    $t.set(1)
$a += $t.get()

$t = functools.partial(next, itertools.count())
for _ in range(@I % 3):
    $a += $t()

$t = math.floor
if @C:
    $t = math.ceil
$a += $t(0.5)

$t = type('Config', (), dict(value=0))
if @C:
    $t.value += 1
$a += $t().value

def $t(total=[0]):
    total[0] += 1
    return total[0]
if @C:
    $t()
$a += $t()
""")
