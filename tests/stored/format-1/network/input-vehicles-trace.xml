<fcd-export>
<timestep time="0.00">
<vehicle id="a" x="0" y="0"/>
</timestep>
<timestep time="1.00">
<vehicle id="a" x="30" y="0"/>
</timestep>
<timestep time="2.00">
<vehicle id="a" x="60" y="0"/>
</timestep>
</fcd-export>